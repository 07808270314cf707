"""The recognition model of section 6: cuboids, extractors, channel encoders, pipeline and recognizer."""
