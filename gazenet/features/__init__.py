"""Local features of video and images."""
