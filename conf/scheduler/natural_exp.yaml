_target_: natural_exp
_doc_: Exponential decay, given by its rate
gamma: 0.002
