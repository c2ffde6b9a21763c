"""Following a recording while it goes on."""
