"""What all figures share: their style, colours and labels."""
