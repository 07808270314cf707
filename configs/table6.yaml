# Actions in the Eye, Table 6: the sampling distributions on UCF Sports, leaving one clip out.
# Pass the paper's gaze data as --gaze.
task: actions
saliency: detector
fit_saliency: true
cuboids:
  per_frame: harris
  harris_min_rate: 9  # selected on Weizmann and UCF101-five
  pixels_per_sigma: 22.5  # the same part of the frame as 10 at the default size
  # The paper does not list its seven grids; these are gazenet's choice.
  grids: [[1, 1, 1], [2, 2, 1], [3, 3, 1], [1, 1, 2], [2, 2, 2], [3, 3, 2], [2, 2, 3]]
video: {size: 720, rate: 10}  # those of UCF Sports
detector: {examples: 1000000}
encoding: {kind: words, words: 4000, sample: 500000, iterations: 10}
classifier: {kernel: chi2, weights: mkl, norm: 1, search: coarse_to_fine, folds: 20, trials: 3}
protocol:
  leave_one_out: true
  mirror: true
  merge: {swing bench: swing, swing side: swing}  # the paper's nine classes; remove this line for ten
  detector_clips: 50
  shared_vocabulary: true  # otherwise each row fits 150 vocabularies
rows:
  harris: {cuboids.operator: harris}
  uniform: {saliency: uniform}
  center: {saliency: center}
  detector: {saliency: detector}
  human: {saliency: human}
  trajectories: {features: [trajectories]}
  trajectories + detector: {features: [trajectories, cuboids], saliency: detector}
published:
  harris: {mean: 86.6}
  uniform: {mean: 84.6}
  center: {mean: 84.8}
  detector: {mean: 91.3}
  human: {mean: 90.9}
  trajectories: {mean: 88.2}
  trajectories + detector: {mean: 91.5}
