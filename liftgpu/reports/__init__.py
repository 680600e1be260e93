"""What a call did and why: as data, as text and as a page."""
