_target_: plateau
_doc_: 'Paddle ReduceOnPlateau: metrics are ignored during the cooldown'
observe_in_cooldown: false
