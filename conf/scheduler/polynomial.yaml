_target_: polynomial
_doc_: A power of the remaining share, optionally in cycles
_search_:
  power: interval(0.5, 3)
