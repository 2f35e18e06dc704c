_target_: table
_doc_: An absolute rate for each step
values: [0.001, 0.003, 0.01]
