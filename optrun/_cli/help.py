"""The text of --help."""

COMMANDS = ("plot", "list", "report", "resume", "compare", "export")

HELP = {
    "train": """\
Train tiny models to compare optimizers and learning-rate schedules.

Usage:
  optrun [KEY=VALUE ...]            train one trial
  optrun -m KEY=A,B ...             train a sweep
  optrun compare optimizer=A,B ...  tune each candidate equally, and say which is better
  optrun plot [KEY=VALUE ...]       draw schedules without training
  optrun plot DIR [plot.y=NAME ...] draw any column or probe of existing runs
  optrun list [GROUP or NAME]       list the choices, or one choice's options and formula
  optrun list runs                  list the runs under outputs/; as a DIR, `latest` is the newest
  optrun report DIR ...             print the table and write report.html for existing runs
  optrun export DIR ...             write TensorBoard's event files
  optrun resume DIR                 finish what was started in DIR

Examples:
  optrun optimizer=lamb scheduler=cosine
  optrun -m optimizer=adamw,lion optimizer.lr=0.001,0.003,0.01 seed=0,1,2
  optrun -m 'optimizer.lr=tag(log,interval(1e-4,1))' search.trials=32
  optrun -m workload=language optimizer=adamw,muon
  optrun start_from=latest train.steps=4000
  optrun experiment=warmup
  optrun train.probes=[norms,sharpness,noise]

Main keys (optrun --cfg job prints them all):
  optimizer=adamw  scheduler=constant  model=mlp  data=mnist1d  workload=NAME  experiment=NAME
  optimizer.lr  scheduler.warmup_steps  model.hidden  train.steps  train.batch_size
  seed  device  rank_by  out=FOLDER  reuse=FOLDER  settings=FOLDER  search.method=bayes  cluster=dask
  start_from=FOLDER@STEP  train.keep_at=[STEP]  model.weights=FILE

Flags:
  -m, --multirun          sweep over comma lists, range(), glob() and interval()
  -c, --cfg job           print the configuration and stop; -p GROUP prints one part
  -cd, --config-dir DIR   also look for configs in DIR, as in ./conf and ./experiments
  -cn, --config-name NAME use NAME.yaml as the main config
  -sc install=SHELL       print completion for bash, zsh or fish: eval "$(optrun -sc install=bash)"
  --version, --help       each command has its own --help

Exit status: 0 done, 1 a trial failed or none completed, 2 bad input, 130 interrupted.""",
    "plot": """\
Draw the results of runs, or without a folder, the schedules that training would apply.

Usage:
  optrun plot DIR ... [KEY=VALUE ...]
  optrun plot [KEY=VALUE ...]

Examples:
  optrun plot latest
  optrun plot latest plot.x=optimizer.lr plot.y=val_loss plot.color=optimizer plot.facet=model.width
  optrun plot latest plot.y=update_norm plot.facet=tensor plot.size=3.3 out=updates.pdf
  optrun plot                                   warmup, cosine and plateau
  optrun plot scheduler=cosine,wsd scheduler.warmup_steps=5% train.steps=10000

Keys for results. Seeds become bands, and any other swept key is taken at its best value:
  plot.x=step        seconds, examples, tokens, or a swept key
  plot.y=NAME        a column or a probe, or a list of them for several panels
  plot.color=KEY     a swept key or tensor; plot.style and plot.facet likewise
  plot.xscale=log    or linear
  KEY=A,B            only the trials with these values of a swept key
  tensor=A,B         only the tensors whose names contain one of these
  rank_by=METRIC     what the best value is best by

Keys for schedules, beside those of training:
  plot.metrics=FILE  a run's metrics.csv, to drive plateau in place of a demonstration curve

Keys for both:
  out=FILE           .png, .svg, .pdf, or .csv for what would be drawn; it is replaced if it exists
  plot.size=[8,4]    width and height in inches, or just the width
  plot.yscale=log    or linear
  plot.xlim=[A,B]    the ends of the axis, of which one may be null; plot.ylim likewise
  plot.title=TEXT    plot.xlabel and plot.ylabel likewise
  plot.note=false    leave the notes out of the figure
  plot.labels=[A,B]  a name for each colour""",
    "list": """\
List what can be chosen.

Usage:
  optrun list             every name
  optrun list GROUP       optimizer, scheduler, model, data, workload or experiment, with
                          descriptions; or the keys of train, search, compare, plot or cluster
  optrun list NAME        its options, defaults and formula, as in: optrun list lamb
  optrun list runs [DIR]  the runs under outputs/ or DIR, oldest first. `latest` stands for the newest
                          under outputs/, wherever a folder is read""",
    "report": """\
Print the table of existing runs, sweeps or comparisons, and write a report. They may still be training.

Usage: optrun report DIR ... [out=PATH] [rank_by=METRIC] [plot.size=WIDTH]

It writes report.html, which works offline, and each figure as a PDF beside it. They go into the
first DIR, unless out= names an .html file or a folder.
With several DIRs, the seeds of equal settings are pooled.
For one figure of your choice, use optrun plot DIR.""",
    "export": """\
Write runs as TensorBoard's event files: a run for each trial, with its curves, probes and settings.

Usage: optrun export DIR ... [out=FOLDER]

They go into DIR/tensorboard, unless out= names a folder. Exporting again brings them up to date.
For pandas frames, use optrun.load(DIR) in Python.""",
    "resume": """\
Finish a run, sweep or comparison that was interrupted or killed. The result is as if it had never stopped.

Usage: optrun resume DIR [cluster=local | cluster=dask | cluster.workers=N | cluster.address=URL]

It trains again the trials whose files are lost or damaged, and those that ran out of memory.
It uses the trials and paths stored in DIR, and the same cluster unless another is named.""",
    "compare": """\
Tune each candidate three times on an equal budget, train the choices on fresh seeds, and say which is better.

Usage: optrun compare KEY=A,B ... [KEY=VALUE ...]

Examples:
  optrun compare optimizer=adamw,lamb,sgd
  optrun compare optimizer=adamw,muon workload=language,teacher compare.baseline=adamw
  optrun compare optimizer=adamw,my_opt.MyOpt 'optimizer.lr=tag(log,interval(1e-4,0.1))'
  optrun compare scheduler=cosine,wsd train.batch_size=32,256 compare.by=train.batch_size

Keys, beside those of training:
  compare.tunings=3           independent searches for each candidate's best setting
  search.trials=32            trials in each, over its rate, decay, momenta and warmup
  compare.seeds=4             fresh seeds for each tuning's choice
  compare.baseline=VALUE      speed-ups over that candidate, from shorter runs
  compare.by=KEY              a verdict for each value of KEY, or of a list of keys
  compare.sensitivity=true    also halve and double each tuned number, to show that it is tuned
  compare.test_examples=8192  the most test examples that score a fresh seed
  workload=A,B                a verdict on each, and one over them all
  reuse=DIR                   copy the trials that DIR has finished, and train only the others
  compare.carry=true          tune only the smallest size in compare.by, and carry its choices to the others
  settings=DIR                take the choices of comparison DIR, and tune only the other candidates
  settings=leaderboard        the same with the shipped choices, on workload=language, llama or teacher
  only.CHOICE.KEY=VALUE       a value or an interval for just the trials with that choice""",
}
