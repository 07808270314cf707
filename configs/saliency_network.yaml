# Trains the saliency network on your gaze data. Add --init network to fine-tune the shipped one.
task: saliency
saliency: network
fit_saliency: true
