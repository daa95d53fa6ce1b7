echo 100 >offset
