_target_: shakespeare
_doc_: 'Tiny Shakespeare (Karpathy): 1.1 million characters, 65 different ones'
