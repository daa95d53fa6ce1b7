<?xml version="1.0" encoding="UTF-8"?>
<jube>
  <fileset name="included"><copy>input.in</copy></fileset>
  <commands>
    <do>false</do>
    <do>echo said $$(cat input) second</do>
    <do tag="never">false</do>
  </commands>
  <optional><do tag="never">false</do></optional>
</jube>
