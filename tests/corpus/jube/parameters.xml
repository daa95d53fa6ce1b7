<?xml version="1.0" encoding="UTF-8"?>
<jube>
  <benchmark name="parameters" outpath="runs">
    <parameterset name="first">
      <parameter name="made" mode="python">",".join(str($size * k) for k in (1, 3))</parameter>
      <parameter name="size" type="int"> 2 , 10 </parameter>
      <parameter name="whole" separator="??">a,b</parameter>
      <parameter name="split">$whole</parameter>
      <parameter name="escaped">$$size-$${size}</parameter>
      <parameter name="passed">$escaped/$later/$unknown</parameter>
      <parameter name="quoted" mode="python">"$$size" + str(len("$$"))</parameter>
      <parameter name="shell" mode="shell">echo $$((1 + $size)); echo</parameter>
      <parameter name="perl" mode="perl">2 ** $size</parameter>
      <parameter name="home" mode="env">HOME</parameter>
      <parameter name="own" mode="python">$jube_wp_id + 100</parameter>
      <parameter name="kept" export="true">x $size</parameter>
      <parameter name="environment">$jube_wp_envlist</parameter>
      <parameter name="here" mode="shell">ls parameters.xml</parameter>
      <parameter name="place">$jube_step_name-$jube_wp_padid</parameter>
      <parameter name="fresh" update_mode="step">$jube_step_name</parameter>
      <parameter name="nested">${item_${size}}</parameter>
      <parameter name="open">-n $later</parameter>
      <parameter name="computed" mode="python">["-m $later"][0]</parameter>
      <parameter name="item_2">two</parameter>
      <parameter name="item_10">ten</parameter>
    </parameterset>
    <parameterset name="second">
      <parameter name="constant" mode="python">"u,v"</parameter>
      <parameter name="later">p,q</parameter>
      <parameter name="through">$open $computed $passed</parameter>
    </parameterset>
    <step name="one">
      <use>first</use>
      <do>echo 'said $escaped $passed $quoted $$$$'</do>
    </step>
    <step name="two" depend="one" active="'$split' == 'a' or $size > 5">
      <use>first,second</use>
      <do>cat one/stdout; echo 'then $passed $quoted $open $through $computed'</do>
    </step>
    <patternset name="patterns">
      <pattern name="said">said (.*)</pattern>
      <pattern name="then">then (.*)</pattern>
    </patternset>
    <analyser name="all">
      <use>patterns</use>
      <analyse step="two"><file>stdout</file></analyse>
    </analyser>
    <result>
      <use>all</use>
      <table name="table">
        <column>jube_wp_id</column><column>jube_wp_parent_one_id</column><column>made</column><column>size</column>
        <column>split</column><column>escaped</column><column>passed</column><column>quoted</column>
        <column>shell</column><column>perl</column><column>own</column><column>environment</column>
        <column>here</column><column>place</column><column>fresh</column><column>fresh_one</column>
        <column>nested</column><column>said</column><column>then</column><column>open</column><column>through</column>
        <column>computed</column><column>constant</column><column>absent</column>
      </table>
    </result>
  </benchmark>
</jube>
