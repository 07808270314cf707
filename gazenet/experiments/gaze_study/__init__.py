"""The gaze study of sections 4 and 5."""
