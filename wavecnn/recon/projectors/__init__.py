"""The projector engines."""
