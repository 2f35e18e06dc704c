_target_: exponential
_doc_: OneFlow ExponentialLR
gamma: 0.998
