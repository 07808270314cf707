# Table 6 of Actions in the Eye without the rows that need gaze, with the shipped saliency models: UCF Sports at its
# own size and rate, and the paper's channels and vocabularies. `--classifier.search coarse_to_fine` adds its search.
task: actions
seeds: 5
video: {size: 720, rate: 10}
cuboids:
  per_frame: harris
  harris_min_rate: 9  # selected on Weizmann and UCF101-five
  pixels_per_sigma: 22.5  # the same part of the frame as 10 at the default size
  grids: [[1, 1, 1], [2, 2, 1], [3, 3, 1], [1, 1, 2], [2, 2, 2], [3, 3, 2], [2, 2, 3]]
encoding: {kind: words, words: 4000, sample: 500000, iterations: 4}
protocol:
  leave_one_out: true
  mirror: true
  merge: {swing bench: swing, swing side: swing}
  shared_vocabulary: true
rows:
  harris: {cuboids.operator: harris}
  uniform: {saliency: uniform}
  center: {saliency: center}
  detector: {saliency: detector}
  network: {saliency: network}
  # The paper's mean number of points in every frame. The sharpness was selected on Weizmann and UCF101-five.
  center, constant rate: {saliency: center, cuboids.per_frame: 27}
  detector, constant rate: {saliency: detector, cuboids.per_frame: 27}
  fast, constant rate: {saliency: fast, cuboids.per_frame: 27, cuboids.sharpness: 2}
  # At 720 px there would be five times as many tracks.
  trajectories: {features: [trajectories], video.size: 320}
  trajectories + detector: {features: [trajectories, cuboids], video.size: 320, cuboids.pixels_per_sigma: 10}
published:
  harris: {mean: 86.6}
  uniform: {mean: 84.6}
  center: {mean: 84.8}
  detector: {mean: 91.3}
  trajectories: {mean: 88.2}
  trajectories + detector: {mean: 91.5}
