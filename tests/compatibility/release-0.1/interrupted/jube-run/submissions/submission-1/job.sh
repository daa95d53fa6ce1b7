#!/bin/bash

export LAUNCHER=''
_run=/tmp/corehours-fixtures/jube-run _shell=/bin/bash _timer= _allotted=
_home=$_run/submissions/submission-1 && cd "$_run" || exit
command -v _start >/dev/null || . "$_home/task.sh"
. "$_home/$COREHOURS_JOB.tasks"
exit "$_worst"
