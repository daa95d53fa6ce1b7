Benchmark_name: squares
Platform: ''
ID: fd665de6
Date: Fri Jan  8 08:29:35 2027
Run_directory: ''
cmdline: corehours
corehours:
  run: fd665de6
  metrics:
    square[ops]:
      metric: square
      unit: ops
      better: higher
runs:
  '0':
    id: '0'
    n: '2'
    context_fields:
    - n
    results_bench:
      square[ops]: '104.0'
    corehours:
      case: '1'
      repeat: '1'
      state: completed
      job_id: '2_1'
      node_list: vm
      submit_time: '2027-01-08T08:29:35.823806+00:00'
      start_time: '2027-01-08T08:29:35.823806+00:00'
      cpu_model: AMD EPYC
      kernel_version: 7.3.0-fc-v892
      loaded_modules: gcc/14:mpi/5
      definition_hash: 3b858e4a6bceb6a7
  '1':
    id: '1'
    n: '3'
    context_fields:
    - n
    results_bench:
      square[ops]: '109.0'
    corehours:
      case: '2'
      repeat: '1'
      state: completed
      job_id: '2_2'
      node_list: vm
      submit_time: '2027-01-08T08:29:35.839923+00:00'
      start_time: '2027-01-08T08:29:35.848979+00:00'
      cpu_model: AMD EPYC
      kernel_version: 7.3.0-fc-v892
      loaded_modules: gcc/14:mpi/5
      definition_hash: 3b858e4a6bceb6a7
  '2':
    id: '2'
    n: '4'
    context_fields:
    - n
    results_bench:
      square[ops]: '116.0'
    corehours:
      case: '3'
      repeat: '1'
      state: failed
      job_id: '2_3'
      node_list: vm
      submit_time: '2027-01-08T08:29:35.839923+00:00'
      start_time: '2027-01-08T08:29:35.865058+00:00'
      cpu_model: AMD EPYC
      kernel_version: 7.3.0-fc-v892
      loaded_modules: gcc/14:mpi/5
      definition_hash: 3b858e4a6bceb6a7
