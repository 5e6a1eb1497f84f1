"""What an input does: its accumulated local effect."""
