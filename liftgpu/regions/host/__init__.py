"""Running host programs as regions."""
