_target_: cyclic
_doc_: Triangles between the floor and the peak
step_size_up: 12.5%
