name: Bug report
description: Something fails, gives a wrong result, or is much slower than it should be.
body:
  - type: textarea
    id: problem
    attributes:
      label: What happened?
      description: Give the command or code that you ran, what you expected, and what you got.
    validations:
      required: true
  - type: textarea
    id: report
    attributes:
      label: The output of unmask check
      description: >-
        Run `unmask check --model NAME` with the same model and loading flags, and paste all that
        it prints, even if it stops with an error. It shows your library versions, your hardware,
        and the model's name or folder.
      render: text
    validations:
      required: true
