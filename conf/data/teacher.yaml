_target_: teacher
_doc_: The outputs of a fixed random MLP, on inputs of very unequal scale
