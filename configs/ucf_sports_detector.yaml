# Actions in the Eye, section 9: the detector, trained on a third of UCF Sports (50 clips and their mirror
# images) and tested on the rest. The paper's average precision is 0.931. Pass the paper's gaze data as --gaze.
task: saliency
saliency: detector
fit_saliency: true
detector: {examples: 1000000}
protocol: {splits: 1, train_share: 0.3333}
