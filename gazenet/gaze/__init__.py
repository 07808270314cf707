"""Analysis of human gaze: fixation detection, empirical saliency maps and consistency statistics."""
