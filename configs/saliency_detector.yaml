# Trains the HoG-MBH fixation detector on your gaze data. Add --init detector to fine-tune the shipped one.
task: saliency
saliency: detector
fit_saliency: true
