# The states, durations and activities of RADICAL-Pilot's tasks.
milestones: true
types: task unit raptor.master raptor.worker service
states: >-
  NEW TMGR_SCHEDULING_PENDING TMGR_SCHEDULING TMGR_STAGING_INPUT_PENDING TMGR_STAGING_INPUT
  AGENT_STAGING_INPUT_PENDING AGENT_STAGING_INPUT AGENT_SCHEDULING_PENDING AGENT_SCHEDULING
  AGENT_EXECUTING_PENDING AGENT_EXECUTING AGENT_STAGING_OUTPUT_PENDING AGENT_STAGING_OUTPUT
  TMGR_STAGING_OUTPUT_PENDING TMGR_STAGING_OUTPUT
durations:
  t_tmgr_create: [state:NEW, state:TMGR_SCHEDULING_PENDING]
  t_tmgr_schedule_queue: [state:TMGR_SCHEDULING_PENDING, state:TMGR_SCHEDULING]
  t_tmgr_schedule: [state:TMGR_SCHEDULING, state:TMGR_STAGING_INPUT_PENDING]
  t_tmgr_stage_in_queue: [state:TMGR_STAGING_INPUT_PENDING, state:TMGR_STAGING_INPUT]
  t_tmgr_stage_in: [state:TMGR_STAGING_INPUT, state:AGENT_STAGING_INPUT_PENDING]
  t_agent_stage_in_queue: [state:AGENT_STAGING_INPUT_PENDING, state:AGENT_STAGING_INPUT]
  t_agent_stage_in: [state:AGENT_STAGING_INPUT, state:AGENT_SCHEDULING_PENDING]
  t_agent_schedule_queue: [state:AGENT_SCHEDULING_PENDING, state:AGENT_SCHEDULING]
  t_agent_schedule: [state:AGENT_SCHEDULING, state:AGENT_EXECUTING_PENDING]
  t_agent_execute_queue: [state:AGENT_EXECUTING_PENDING, state:AGENT_EXECUTING]
  t_agent_execute_prepare: [state:AGENT_EXECUTING, task_mkdir]
  t_agent_execute_mkdir: [task_mkdir, task_mkdir_done]
  t_agent_execute_layer_start: [task_mkdir_done, task_run_start]
  t_agent_lm_start: [task_run_start, launch_start]
  t_agent_lm_submit: [launch_start, exec_start]
  t_agent_lm_execute: [exec_start, exec_stop]
  t_agent_lm_stop: [exec_stop, task_run_stop]
  t_agent_stage_out_start: [task_run_stop, state:AGENT_STAGING_OUTPUT_PENDING]
  t_agent_stage_out_queue: [state:AGENT_STAGING_OUTPUT_PENDING, state:AGENT_STAGING_OUTPUT]
  t_agent_stage_out: [state:AGENT_STAGING_OUTPUT, state:TMGR_STAGING_OUTPUT_PENDING]
  t_agent_push_to_tmgr: [state:TMGR_STAGING_OUTPUT_PENDING, state:TMGR_STAGING_OUTPUT]
  t_tmgr_destroy: [state:TMGR_STAGING_OUTPUT, [state:DONE, state:FAILED, state:CANCELED]]
  t_agent_execute_layer: [task_run_start, task_run_ok]
  t_agent_unschedule: [unschedule_start, unschedule_stop]
activities:
  exec_queue: schedule_ok
  exec_prep: state:AGENT_EXECUTING
  exec_rp: task_run_start
  exec_sh: launch_start
  exec_cmd: exec_start
  term_sh: exec_stop
  term_rp: launch_stop
  unschedule: task_run_stop
  released: unschedule_stop
