"""The local web page. It lays out the workflows, and holds no logic of its own."""
