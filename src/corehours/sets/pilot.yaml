# The states, durations and activities of RADICAL-Pilot's pilots.
milestones: true
types: pilot
states: NEW PMGR_LAUNCHING_PENDING PMGR_LAUNCHING PMGR_ACTIVE_PENDING PMGR_ACTIVE
durations:
  p_total: [bootstrap_0_start, bootstrap_0_stop]
  p_boot: [bootstrap_0_start, [sync_rel, bootstrap_0_ok]]
  p_setup_1: [sync_rel, orte_dvm_start]
  p_orte: [orte_dvm_start, orte_dvm_ok]
  p_setup_2: [orte_dvm_ok, state:PMGR_ACTIVE]
  p_uexec: [state:PMGR_ACTIVE, cancel_pilot]
  p_term: [cancel_pilot, bootstrap_0_stop]
  p_pmgr_create: [state:NEW, state:PMGR_LAUNCHING_PENDING]
  p_pmgr_launching_init: [state:PMGR_LAUNCHING_PENDING, state:PMGR_LAUNCHING]
  p_pmgr_launching: [state:PMGR_LAUNCHING, staging_in_start]
  p_pmgr_stage_in: [staging_in_start, staging_in_stop]
  p_pmgr_submission_init: [staging_in_stop, submission_start]
  p_pmgr_submission: [submission_start, submission_stop]
  p_pmgr_scheduling_init: [submission_stop, state:PMGR_ACTIVE_PENDING]
  p_pmgr_scheduling: [state:PMGR_ACTIVE_PENDING, bootstrap_0_start]
  p_agent_ve_setup_init: [bootstrap_0_start, virtenv_setup_start]
  p_agent_ve_setup: [virtenv_setup_start, virtenv_setup_stop]
  p_agent_ve_activate_init: [virtenv_setup_stop, virtenv_activate_start]
  p_agent_ve_activate: [virtenv_activate_start, virtenv_activate_stop]
  p_agent_install_init: [virtenv_activate_stop, rp_install_start]
  p_agent_install: [rp_install_start, rp_install_stop]
  p_agent_launching: [rp_install_stop, state:PMGR_ACTIVE]
  p_agent_terminate_init: [state:PMGR_ACTIVE, cancel_pilot]
  p_agent_terminate: [cancel_pilot, bootstrap_0_stop]
  p_agent_finalize: [bootstrap_0_stop, [state:DONE, state:FAILED, state:CANCELED]]
  p_agent_runtime: [bootstrap_0_start, bootstrap_0_stop]
activities:
  boot: bootstrap_0_start
  setup_1: [bootstrap_0_ok, sync_rel]
  idle: state:PMGR_ACTIVE # From here on, the cores are available to tasks.
  term: cancel_pilot
  released: bootstrap_0_stop
busy: []
