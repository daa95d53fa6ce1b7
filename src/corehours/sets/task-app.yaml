# The activities of tasks, with only the time from `rank_start` to `rank_stop` counted as busy.
milestones: true
types: task unit raptor.master raptor.worker service
activities:
  exec_queue: schedule_ok
  exec_prep: state:AGENT_EXECUTING
  exec_rp: task_run_start
  exec_sh: launch_start
  init_app: exec_start
  exec_cmd: rank_start
  term_app: rank_stop
  term_sh: exec_stop
  term_rp: launch_stop
  unschedule: task_run_stop
  released: unschedule_stop
