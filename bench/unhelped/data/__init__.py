"""Programs of text, containers and numbers that no machine type holds."""
