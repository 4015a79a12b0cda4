"""Each provider's wire format, read into and edited from the neutral conversation."""
