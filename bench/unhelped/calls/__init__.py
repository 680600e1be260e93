"""Programs whose time goes on calls."""
