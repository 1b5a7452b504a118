"""What the scripts in experiments/ share. None of it is in the wheel."""
