_target_: natural_exp
_doc_: Paddle NaturalExpDecay
gamma: 0.002
