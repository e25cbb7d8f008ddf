"""How work is handed to XLA so that it runs fast. Nothing here knows about padding."""
