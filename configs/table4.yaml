# Actions in the Eye, Table 4: Harris corners and fixations as interest points, on Hollywood-2.
# Pass the paper's gaze data as --gaze.
task: actions
cuboids:
  operator: harris
  # The paper does not list its seven grids; these are gazenet's choice.
  grids: [[1, 1, 1], [2, 2, 1], [3, 3, 1], [1, 1, 2], [2, 2, 2], [3, 3, 2], [2, 2, 3]]
video: {size: 608}
encoding: {kind: words, words: 4000, sample: 500000, iterations: 10}
classifier: {kernel: chi2, weights: mkl, norm: 1, search: coarse_to_fine, folds: 20, trials: 3}
rows:
  harris: {cuboids.operator: harris}
  fixations:
    cuboids.operator: fixations
    tune: {truth.sigma_degrees: [0.75, 2.25, 3.75]}
  fixated frames:
    cuboids.operator: fixated_frames
    tune: {truth.sigma_degrees: [0.75, 2.25, 3.75]}
published:
  fixated corners:
    {AnswerPhone: 6.2, DriveCar: 5.8, Eat: 6.4, FightPerson: 4.6, GetOutCar: 6.1, HandShake: 6.3,
     HugPerson: 4.6, Kiss: 4.8, Run: 6.0, SitDown: 6.2, SitUp: 6.3, StandUp: 6.0, all: 5.8}
  harris:
    {AnswerPhone: 16.4, DriveCar: 85.4, Eat: 59.1, FightPerson: 71.1, GetOutCar: 36.1, HandShake: 18.2,
     HugPerson: 33.8, Kiss: 58.3, Run: 73.2, SitDown: 54.0, SitUp: 26.1, StandUp: 57.0, mean: 49.1}
  fixations:
    {AnswerPhone: 16.0, DriveCar: 79.4, Eat: 54.1, FightPerson: 66.5, GetOutCar: 31.7, HandShake: 14.9,
     HugPerson: 35.1, Kiss: 61.3, Run: 78.5, SitDown: 41.9, SitUp: 16.3, StandUp: 50.4, mean: 45.5}
  fixated frames:
    {AnswerPhone: 14.6, DriveCar: 85.9, Eat: 55.8, FightPerson: 73.9, GetOutCar: 35.4, HandShake: 17.5,
     HugPerson: 28.2, Kiss: 64.3, Run: 78.0, SitDown: 51.8, SitUp: 22.7, StandUp: 46.3, mean: 47.9}
