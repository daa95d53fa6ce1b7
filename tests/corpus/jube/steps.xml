<?xml version="1.0" encoding="UTF-8"?>
<jube>
  <benchmark name="steps" outpath="runs">
    <parameterset name="a"><parameter name="a">1,2</parameter></parameterset>
    <parameterset name="b"><parameter name="b">x,y</parameter></parameterset>
    <fileset name="files">
      <prepare>mkdir in; printf 'A #A# &amp; #B#\n#A#\n' > in/one.in; echo more > in/two.txt</prepare>
      <copy rel_path_ref="internal" source_dir="in" target_dir="deep/er">*.txt</copy>
      <copy rel_path_ref="internal" source_dir="in" name="first,second">one.in,two.txt</copy>
      <link name="definition" active="$a == 1">steps.xml</link>
    </fileset>
    <substituteset name="subs">
      <iofile in="first" out="first"/>
      <iofile in="first" out="second" out_mode="a"/>
      <sub source="#A#" dest="$a \1 &amp; * #B#"/>
      <sub source="#B#">$b</sub>
    </substituteset>
    <step name="left" export="true" iterations="2">
      <use>a</use>
      <do>export FROM_LEFT="left $a" GONE=1; NOT_EXPORTED=1; cd /</do>
      <do>unset GONE; echo $$NOT_EXPORTED</do>
    </step>
    <step name="right">
      <use>b</use>
      <use>a</use>
      <do>export FROM_RIGHT=1</do>
    </step>
    <step name="both" depend="left,right" suffix="$a$b" shared="all">
      <use>files,subs</use>
      <do>echo $a >> all/list</do>
      <do shared="true">wc -l &lt; list > count</do>
      <do done_file="ready">( (sleep 0.1; touch ready) >/dev/null 2>&amp;1 &amp; )</do>
      <do work_dir="deep/er">echo out $$(cat two.txt) > ../../more</do>
      <do>printf "%s\n" "out $$FROM_LEFT/$$FROM_RIGHT/$$GONE/$$(cat all/count)/$$(ls -d def* 2>/dev/null)/$$(basename $$(dirname $$(pwd -P)))/$$(tr '\n' '|' &lt; second)"</do>
    </step>
    <patternset name="patterns"><pattern name="out">out (.*)</pattern></patternset>
    <analyser name="all" reduce="false">
      <use>patterns</use>
      <analyse step="both"><file>stdout</file><file>more</file></analyse>
    </analyser>
    <result>
      <use>all</use>
      <table name="table">
        <column>jube_wp_id</column><column>jube_wp_id_left</column><column>jube_wp_iteration</column><column>a</column>
        <column>b</column><column>out</column><column>out_last</column>
      </table>
    </result>
  </benchmark>
</jube>
