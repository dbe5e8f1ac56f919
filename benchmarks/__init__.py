"""Each benchmark runs Rollcall and a baseline alternately, and reports their ratio."""
