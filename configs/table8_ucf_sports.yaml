# Actions in the Eye, Table 8 (bottom): second-order pooling over ten seeds, on UCF Sports.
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
seeds: 10
encoding: {kind: o2p}
classifier: {weights: equal}
protocol:
  leave_one_out: true
  mirror: true
  merge: {swing bench: swing, swing side: swing}  # the paper's nine classes; remove this line for ten
  detector_clips: 50
rows:
  harris: {cuboids.operator: harris}
  uniform: {saliency: uniform}
  center: {saliency: center}
  detector: {saliency: detector}
  human: {saliency: human}
published:
  harris: {mean: 84.3}
  uniform: {mean: 83.9}
  center: {mean: 83.7}
  detector: {mean: 86.3}
  human: {mean: 86.1}
