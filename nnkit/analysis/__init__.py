"""Questions about machines and runs, answered as plain data. `nnkit.views` draws the answers."""
