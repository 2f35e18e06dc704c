_target_: piecewise
_doc_: Paddle PiecewiseDecay
milestones: [50%, 75%]
values: [0.01, 0.003, 0.001]
