"""What every layer passes around."""
