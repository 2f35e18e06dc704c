_target_: multistep
_doc_: OneFlow MultiStepLR
milestones: [50%, 75%]
