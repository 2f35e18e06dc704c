# What each option means, for `optrun list`. TARGET.NAME wins over NAME, where a name means something else.
optimizer:
  lr: The peak learning rate
  alpha: The weight of the slow momentum
  always_adapt: Tensors without weight decay get a trust ratio too
  amsgrad: Divide by the running maximum of v
  beta: Added to the root of the sum of squared gradients
  beta1: Decay of m, the average of gradients
  lion.beta1: The share of m, against the gradient, in the sign that is taken
  muon.beta1: Decay of m, for the tensors that get AdamW
  normuon.beta1: Decay of m, for the tensors that get AdamW
  schedule_free.beta1: The share of the average x in the point where gradients are taken
  beta2: Decay of v, the average of squared gradients
  adamax.beta2: Decay of u, the largest recent gradient
  lion.beta2: Decay of m, the average of gradients
  muon.beta2: Decay of v, for the tensors that get AdamW
  normuon.beta2: Decay of each row's v, and of AdamW's
  shampoo.beta2: Decay of the preconditioners' averages
  soap.beta2: Decay of v, and of the preconditioners' averages
  kl_soap.beta2: Decay of v, and of the preconditioners' averages
  beta2_decay: The power of t in beta2 = 1 − t^beta2_decay
  ademamix.beta3: Decay of the slow momentum
  prodigy.beta3: Decay of the sums behind the estimate d. null is √beta2
  bias_correction: Divide m and v by c1 and c2, since both start at 0
  centered: Subtract the squared average gradient from v
  clip_power: The normalised gradient is limited to (t − 1) to this power. null sets no limit
  clip_weights: Limits each weight after the step
  d: The update's root mean square is limited to this
  d0: The first estimate of the rate
  d_coef: A factor on the estimate of the rate
  dampen_first_step: Dampening holds from the first step, not the second
  dampening: The share of each gradient that is kept out of the momentum
  decay_unadapted: Tensors without a trust ratio are decayed too
  decoupled_weight_decay: Decay that stays outside the sign
  double_l2: l2 counts twice, as in Keras
  eps: Keeps the divisor above 0
  kron.eps: The size of the noise that is added to m in fitting Q
  muon.eps: The least norm by which the momentum is divided
  shampoo.eps: Added to the preconditioners' eigenvalues
  eps1: The floor of the divisor. null is the precision of the floats
  eps2: The least scale of the weights that a step is proportional to
  eps_before_correction: Add eps to √v before the bias correction, as Keras does
  eps_inside_root: Add eps under the square root
  exclude_from_layer_adaptation: Tensors that get no trust ratio
  flatten_kernels: Treat a convolution's kernel as a matrix. Otherwise it gets AdamW
  grafting_beta2: Decay of v in the Adam that sets the step's size. null is beta2
  grafting_eps: eps of the Adam that sets the step's size
  growth_rate: The largest factor by which the estimate grows in a step. null sets no limit
  initial_accumulator: The first value of the sum of squared gradients
  l1: The L1 penalty, which sets small weights to 0
  l2: The L2 penalty that stabilises the step
  l2_shrinkage: The L2 penalty that is added to the gradient
  lazy: In the library, a sparse gradient updates only its own rows
  lower_bound: The least weight norm in the trust ratio
  lr_decay: The rate is divided by 1 + (t − 1)·lr_decay
  lr_in_momentum: The rate scales what enters the momentum, not the update
  lr_power: The power of the sum of squared gradients in the rate
  lr_scaling: How the step grows with the matrix's shape
  mars.gamma: The weight of the change in the gradient since the last step
  max_dimension: Longer axes get no preconditioner
  kron.max_dimension: Longer axes get a diagonal factor
  min_size: Smaller tensors are not compressed
  momentum: Decay of the momentum. 0 is none
  momentum_decay: How quickly the momentum warms up
  momentum_needs_centering: Use momentum only with `centered`, as MXNet does
  negate_lr_power: The divisor's exponent is −lr_power. Otherwise it is lr_power, as in OneFlow
  nesterov: Use Nesterov's momentum
  ns_steps: Iterations that orthogonalize
  orthogonalize: The polynomials of those iterations
  precondition_frequency: Steps between updates of the preconditioners
  precondition_lr: The rate at which Q is fitted
  ramp_steps: Steps over which alpha and beta3 rise. null starts at their values
  rampup_begin_step: Steps before compression begins
  rampup_step: Steps over which the list of sparsities is gone through
  rho: Decay of the averages of squares
  round_squares: Round the squares in a half-precision weight's norm, as MXNet does
  safeguard_warmup: Keep a warmup's low rates from inflating the estimate
  share_estimate: One estimate serves all parameter groups, and the tensors that get AdamW
  share_exclusions: An empty exclude_from_layer_adaptation means exclude_from_weight_decay
  sign_radius: A factor on the steps of embeddings and of the last layer
  sparsity: The shares of elements that are held back, in turn
  split_banks: Treat a bank of experts as one matrix for each expert
  temperature: The variance of the noise, over the rate
  trust_clip: Limit the trust ratio to the rate, as LARC does
  trust_coefficient: A factor on the trust ratio
  upper_bound: The largest weight norm in the trust ratio
  use_bias_correction: Multiply the rate by Adam's bias correction
  weight_lr_power: A step counts in the average by the highest rate so far, to this power
  zero_norm_fallback: The trust ratio is 1 where the weight or the gradient is 0
  # Of every rule
  weight_decay: λ, the strength of weight decay
  weight_decay_mode: Whether λw joins the gradient, shrinks w directly, or stands in the rule's formula
  grad_scale: A factor on the gradient
  clip_value: Limits each element of the gradient
  clip_norm: Limits the norm of the whole gradient
  clip_norm_per_tensor: Limits the norm of each tensor's gradient
  clip_norm_type: The order of those norms
  clip_norm_eps: Added to those norms
  exclude_from_weight_decay: Tensors that are not decayed
  role_lr: Factors on the rates of roles, as in role_lr.embedding=3
  lr_multipliers: Factors on some tensors' rates
  weight_decay_multipliers: Factors on some tensors' decay
  adamw_for: Tensors that get AdamW in place of the rule
  adamw_lr_ratio: That AdamW's rate, over lr
  adamw_eps: That AdamW's eps
  cautious: Skip the elements whose update goes against the gradient
  cautious_decay: Decay only where that agrees with the update
  hyperball: Tensors that keep their first norm, and move by lr times it
  sam_rho: Turns on SAM, which takes the gradient this far uphill
  master_weights: Update half-precision weights through a float32 copy
  lookahead_steps: Turns on Lookahead, with this many steps between slow ones
  lookahead_alpha: How far Lookahead's slow weights move
  average: Evaluate and save an average of the weights
  average_decay: Decay of average=ema
  average_window: Steps in a block of average=window
  vary: Options that change from step to step

scheduler:
  anneal_strategy: The shape of each phase
  cooldown: Evaluations after a cut that are not counted
  cycle: Move the end on each time that it is passed
  cycle_from_one: A cycle's first step has the rate of its second, as in OneFlow
  decay_shape: The shape of the final decay
  decay_steps: The length of the final decay
  div_factor: The peak over the first rate
  drop_after: Each drop comes one step later, as in MXNet
  eps: A smaller cut of the rate is skipped
  expression: The factor on lr at each step
  factor: Each cut multiplies the rate by this
  final_div_factor: The first rate over the last
  gamma: Each drop multiplies the rate by this
  cyclic.gamma: With mode=exp_range, the height is multiplied by this at each step
  exponential.gamma: The factor on the rate for each step_size steps
  natural_exp.gamma: The rate's logarithm falls by this for each step_size steps
  milestones: The steps at which the rate changes
  cyclic.mode: How the height changes from one cycle to the next
  plateau.mode: Whether lower or higher is better. null follows the metric
  monitor: The metric that is watched
  observe_in_cooldown: A best value counts during the cooldown too
  patience: Evaluations without improvement that bring no cut yet
  pct_start: The share of the steps in which the rate rises
  period: The length of the first cosine
  period_multiplier: Each cosine is this many times as long as the one before
  periodic: Rise again after the end, as torch's CosineAnnealingLR does
  power: The exponent of the decay. 1 is a straight line
  start_ratio: The first rate, over lr
  step_size: The steps over which gamma acts once
  step_size_down: The length of each fall. null is step_size_up
  step_size_up: The length of each rise
  three_phase: Return to the first rate before the last fall
  threshold: By how much the metric must beat its best
  threshold_mode: Whether the threshold is a share of the best value, or an amount
  timescale: The rate has halved after three times this many steps. null is the warmup
  piecewise.values: The rate before, between and after the milestones
  table.values: The rate of each step
  min_lr: The floor, as a rate
  min_ratio: The floor, as a share of lr
  # Of every schedule
  warmup_steps: The length of the warmup
  warmup_start_lr: The warmup's first rate. null is lr/(W + 1)
  warmup_mode: Whether the warmup rises, or stays at its first rate
  total_steps: The length of the schedule. null is that of training

model:
  activation: The function after each hidden layer
  base_width: muP, with this as the width at which the settings were tuned
  channels: The channels of each convolution
  function: The function of x and y to minimise
  head_width: The width of a head, in place of their number
  heads: Attention heads in each layer
  hidden: The width of each hidden layer
  init_std: The standard deviation of the first weights. null is 1/√width
  kernel_size: The side of each kernel
  layers: Transformer blocks
  layout: Where an image has its channels. auto tells from the shape
  mlp: The activation in each block's MLP
  noise: The standard deviation of noise on the gradient
  norm: LayerNorm or RMSNorm
  output_scale: A factor on the logits
  positions: An embedding of positions, or rotated queries and keys
  qk_norm: Normalise queries and keys
  start: The first point. null is the function's own
  stride: The stride of each convolution
  tie_embeddings: The head shares the token embedding's weights
  weights: A file with the first weights, as a state dict
  width: The width of the embeddings

data:
  categorical: Columns to read as categories, whatever they hold
  characters: The length of the generated text
  classes: The number of classes
  context: Tokens or characters in each window
  decimal: The decimal mark. null infers it
  degree: The polynomial's degree
  drop: Columns to leave out
  encoding: The file's encoding, such as cp1252. null recognises Unicode
  examples: Examples to generate, a fifth of them for testing. 5000 is the published set
  features: Inputs of each example
  header: Whether the first row names the columns. null infers it
  keep: Columns that are features, although they look like identifiers or dates
  keep_labels: Labels that are classes, although they look missing
  missing: What a row with a missing value brings about
  missing_labels: Further values of the target that mean missing
  noise: The standard deviation of noise on the target
  blobs.noise: The standard deviation around each centre
  spirals.noise: The standard deviation of the angle, in radians
  path: The file to read
  fashion_mnist.path: A folder with the four IDX files. null downloads them
  mnist.path: A folder with the four IDX files. null downloads them
  shakespeare.path: A copy of the text. null downloads it
  tokens.path: A .bin or .npy file of token ids, or a glob that names several
  points: Training examples
  scale_ratio: The largest scale of a feature, over the smallest
  seed: Fixes the splits, and any generated data
  mnist1d.seed: Fixes the validation split
  standardize: Give each feature mean 0 and variance 1 on the training split
  standardize_target: Do the same for a target of regression
  transform: Your function that changes each training batch
  strict: Stop where the file is in doubt. Otherwise it is read as it stands
  target: The column to predict. null is the last
  task: Whether the target holds classes or amounts
  test_fraction: The share that is held out for testing
  val_fraction: The share of the training split that is held out for validation
  val_path: A file or a glob with the validation split. null holds out val_fraction
  vocabulary: The number of possible ids. null is the highest id and one

train:
  steps: Optimizer updates
  epochs: Passes over the training split, in place of steps
  batch_size: Examples in a batch
  accumulate: Batches that are averaged into one update
  eval_every: The time between validations
  eval_examples: The most examples of a split that an evaluation uses. null is all
  test_examples: The same for the test split alone, or all. null is eval_examples
  log_every: The time between rows of metrics.csv
  checkpoint_every: The time between checkpoints. null is every 30 seconds
  keep_at: Steps after which the state is kept, for start_from
  keep_last: Keep the state after the last step too. A comparison does not
  precision: The floats of weights and activations
  compile: Use the native kernels on a CPU, and a CUDA graph on a GPU. auto does where that saves time
  create_graph: Gradients keep their graph, for a torch optimizer that differentiates them again
  recompute: Save memory by computing activations again in the backward pass
  log_norms: Log the norms of the gradient, the update and the weights
  loss: The loss that is trained, logged and ranked
  probes: Measurements to take during training
  probe_every: The time between probes. null is eval_every
  probe_examples: The most training examples that a probe uses

search:
  trials: Points that are tried in the intervals, in a sweep or in each tuning
  method: How those points are chosen. null is bayes in a comparison, and sobol in a sweep
  zip: Keys whose lists advance together
  branch: Trials of a sweep whose schedules begin alike train those steps once

compare:
  tunings: Independent searches for each candidate
  seeds: Fresh seeds for each tuning's choice
  test_examples: The most test examples or windows that score a fresh seed
  sensitivity: Also train each setting with one number at a time halved and doubled
  by: Keys whose values each get a verdict of their own
  carry: Tune only at the smallest sizes in compare.by, and carry the settings to the others
  baseline: The candidate that speed-ups are measured against

plot:
  size: The figure's width, or its width and height
  yscale: The scale of the vertical axis
  labels: A name for each curve or colour
  metrics: A run's metrics.csv, to drive a plateau schedule
  title: The figure's title
  xlim: The ends of the horizontal axis
  ylim: The ends of the vertical axis
  xlabel: The name of the horizontal axis
  ylabel: The name of the vertical axis
  note: Whether the notes are written below the figure
  x: "The horizontal axis: step, seconds, examples, tokens or a swept key"
  y: What is drawn, in a panel each
  color: The key that chooses a curve's colour
  style: The key that chooses a curve's dashes
  facet: The key whose values get a panel each
  xscale: The scale of the horizontal axis

cluster:
  backend: What runs the trials
  workers: Worker processes. null suits the machine
  address: A running Dask scheduler to use
