"""What Rollcall must remember between runs, in ConfigMaps that Helm does not own."""
