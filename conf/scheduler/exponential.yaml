_target_: exponential
_doc_: A factor gamma for each step_size steps
gamma: 0.998
