# Actions in the Eye, Table 5: the sampling distributions of interest points, on Hollywood-2.
# Pass the paper's gaze data as --gaze.
task: actions
saliency: detector
fit_saliency: true
cuboids:
  per_frame: harris
  # The paper does not list its seven grids; these are gazenet's choice.
  grids: [[1, 1, 1], [2, 2, 1], [3, 3, 1], [1, 1, 2], [2, 2, 2], [3, 3, 2], [2, 2, 3]]
video: {size: 608}
detector: {examples: 1000000}
encoding: {kind: words, words: 4000, sample: 500000, iterations: 10}
classifier: {kernel: chi2, weights: mkl, norm: 1, search: coarse_to_fine, folds: 20, trials: 3}
rows:
  harris: {cuboids.operator: harris}
  uniform: {saliency: uniform}
  center: {saliency: center}
  detector: {saliency: detector}
  human:
    saliency: human
    tune: {truth.alpha: [0.0, 0.25, 0.5], truth.sigma_degrees: [0.75, 2.25, 3.75]}
  trajectories: {features: [trajectories]}
  trajectories + uniform: {features: [trajectories, cuboids], saliency: uniform}
  trajectories + detector: {features: [trajectories, cuboids], saliency: detector}
  trajectories + human:
    features: [trajectories, cuboids]
    saliency: human
    tune: {truth.alpha: [0.0, 0.25, 0.5], truth.sigma_degrees: [0.75, 2.25, 3.75]}
published:
  harris:
    {AnswerPhone: 16.4, DriveCar: 85.4, Eat: 59.1, FightPerson: 71.1, GetOutCar: 36.1, HandShake: 18.2,
     HugPerson: 33.8, Kiss: 58.3, Run: 73.2, SitDown: 54.0, SitUp: 26.1, StandUp: 57.0, mean: 49.1}
  uniform:
    {AnswerPhone: 21.3, DriveCar: 92.2, Eat: 59.8, FightPerson: 74.3, GetOutCar: 47.4, HandShake: 25.7,
     HugPerson: 33.3, Kiss: 61.2, Run: 76.0, SitDown: 59.3, SitUp: 20.7, StandUp: 59.8, mean: 52.6}
  center:
    {AnswerPhone: 23.3, DriveCar: 92.4, Eat: 58.6, FightPerson: 76.3, GetOutCar: 49.6, HandShake: 26.5,
     HugPerson: 34.6, Kiss: 62.1, Run: 77.8, SitDown: 62.1, SitUp: 20.9, StandUp: 61.3, mean: 53.7}
  detector:
    {AnswerPhone: 23.7, DriveCar: 92.8, Eat: 70.0, FightPerson: 76.1, GetOutCar: 54.9, HandShake: 27.9,
     HugPerson: 39.5, Kiss: 61.3, Run: 82.2, SitDown: 69.0, SitUp: 29.7, StandUp: 63.9, mean: 57.6}
  human:
    {AnswerPhone: 28.1, DriveCar: 94.8, Eat: 67.3, FightPerson: 80.6, GetOutCar: 55.1, HandShake: 27.6,
     HugPerson: 37.8, Kiss: 66.4, Run: 85.7, SitDown: 62.5, SitUp: 30.7, StandUp: 58.2, mean: 57.9}
  trajectories:
    {AnswerPhone: 32.6, DriveCar: 88.0, Eat: 65.2, FightPerson: 81.4, GetOutCar: 52.7, HandShake: 29.6,
     HugPerson: 54.2, Kiss: 65.8, Run: 82.1, SitDown: 62.5, SitUp: 20.0, StandUp: 65.2, mean: 58.3}
  trajectories + uniform:
    {AnswerPhone: 24.5, DriveCar: 93.6, Eat: 69.8, FightPerson: 79.2, GetOutCar: 55.2, HandShake: 29.3,
     HugPerson: 44.7, Kiss: 66.2, Run: 82.1, SitDown: 67.2, SitUp: 23.8, StandUp: 64.9, mean: 58.4}
  trajectories + detector:
    {AnswerPhone: 25.0, DriveCar: 93.6, Eat: 75.0, FightPerson: 78.7, GetOutCar: 60.7, HandShake: 28.3,
     HugPerson: 45.3, Kiss: 66.4, Run: 84.2, SitDown: 70.4, SitUp: 34.1, StandUp: 69.5, mean: 61.0}
  trajectories + human:
    {AnswerPhone: 32.5, DriveCar: 96.2, Eat: 73.6, FightPerson: 83.0, GetOutCar: 59.3, HandShake: 26.6,
     HugPerson: 46.1, Kiss: 69.5, Run: 87.2, SitDown: 68.1, SitUp: 32.9, StandUp: 66.0, mean: 61.7}
