app_name: tbio
header: tbio finds the few genes that matter for a cancer question, and says how well they predict.
footer: Use --cfg job to see the settings, --multirun to sweep them, and --hydra-help for the rest.
template: |
  ${hydra.help.header}

    tbio                        the bundled Golub leukaemia study
    tbio data.expression=FILE data.samples=FILE data.label=COLUMN out=DIR
    tbio experiment=compare     the same data, under many rankers and models
    tbio experiment=prioritize  data.network=FILE data.gene_sets=[FILE] data.positives=FILE
    tbio experiment=consensus   data.network=FILE data.cohorts=FILE
    tbio experiment=sequence    data.positives=FASTA data.negatives=FASTA
    tbio experiment=paper/NAME  a study with its paper's settings

    tbio predict  run=DIR input=FILE out=FILE.tsv
    tbio evaluate run=DIR data.expression=FILE data.label=COLUMN
    tbio serve    run=DIR

  Without data, a study runs on an example. Add --help to any of these for its own settings.

  Choices (group=option):

  $APP_CONFIG_GROUPS
  Settings (key=value):

  ${describe_settings:}

  ${hydra.help.footer}
