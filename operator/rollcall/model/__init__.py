"""Small immutable records, their parsing from API bodies, and the rules that read them."""
