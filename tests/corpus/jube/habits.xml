<?xml version="1.0" encoding="UTF-8"?>
<jube>
  <selection><tag>chosen</tag></selection>
  <benchmark name="habits" outpath="runs">
    <parameterset name="build">
      <parameter name="scale" type="float" tag="chosen">2.50</parameter>
      <parameter name="paths">/opt:$paths</parameter>
      <parameter name="nothing"/>
    </parameterset>
    <parameterset name="sizes">
      <parameter name="size" type="int" mode="shell">for each in 010 9; do echo $each; done | paste -sd,</parameter>
    </parameterset>
    <include from="parts/parts.xml" path="fileset"/>
    <fileset name="tools">
      <prepare>echo ran</prepare>
      <link rel_path_ref="internal" directory="$$BUILT">tool</link>
      <copy name="deep/er/tool">${BUILT}/tool</copy>
      <copy>$BUILT/</copy>
      <copy>$BUILT</copy>
      <copy>$nothing</copy>
    </fileset>
    <substituteset name="subs"><iofile in="input.in" out="input"/><sub source=" N " dest=" 5 "/></substituteset>
    <step name="build" export="true" iterations="2">
      <use>build</use>
      <do work_dir="src">touch tool; export BUILT="$PWD"; echo built $$((7 + $jube_wp_iteration))</do>
    </step>
    <step name="between" depend="build" export="true"/>
    <step name="run" depend="between">
      <use>sizes,tools,tools,included,subs</use>
      <do>echo files $$(find . -name tool | sort)</do>
      <include from="parts/parts.xml" path=".//do[2]"/>
      <include from="parts/parts.xml" path="optional/do"/>
    </step>
    <patternset name="build"><pattern name="built" type="int" unit="s">built $jube_pat_int</pattern></patternset>
    <patternset name="run">
      <pattern name="ran">ran</pattern>
      <pattern name="files">files (.*)</pattern>
      <pattern name="said">said (.*)</pattern>
    </patternset>
    <analyser name="both" reduce="false">
      <analyse step="build"><file use="build">stdout</file></analyse>
      <analyse step="run"><file use="run">stdout</file><file use="run">stdout</file></analyse>
    </analyser>
    <result>
      <use>both</use>
      <table name="table" sort="size_run,built" filter="'$ran' == 'ran'">
        <column>size</column><column>scale_build</column><column>built</column><column>ran_cnt</column>
        <column>files</column><column>said</column><column>paths</column>
      </table>
    </result>
    <analyser name="pooled"><analyse step="run"><file use="run">stdout</file></analyse></analyser>
    <result>
      <use>pooled</use>
      <table name="pooled" sort="size"><column>size</column><column>ran_cnt</column></table>
    </result>
  </benchmark>
</jube>
