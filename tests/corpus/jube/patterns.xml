<?xml version="1.0" encoding="UTF-8"?>
<jube>
  <benchmark name="patterns" outpath="runs">
    <parameterset name="sweep">
      <parameter name="x" type="int">10,9,3,0</parameter>
    </parameterset>
    <step name="work" iterations="2">
      <use>sweep</use>
      <do>echo "t=1.5e0 t=$x.1 t=.3$jube_wp_iteration n=007 n=-$x w=b w=a pair 4 5"</do>
      <do stdout="more.1">echo t=100 only$x=6</do>
      <do active="$x > 5">printf 'begin\nbig 2.7\n'</do>
      <do>test $x != 0</do>
    </step>
    <patternset name="patterns">
      <pattern name="t" type="float" unit="s">t=$jube_pat_fp</pattern>
      <pattern name="n" type="int">n=$jube_pat_int</pattern>
      <pattern name="w">w=$jube_pat_wrd</pattern>
      <pattern name="pair" type="int">pair $jube_pat_int$jube_pat_bl$jube_pat_int</pattern>
      <pattern name="big" type="int" dotall="true">begin.*big $jube_pat_fp</pattern>
      <pattern name="spare" type="float" default="-1">big $jube_pat_fp</pattern>
      <pattern name="twice" type="int" mode="python">2 * $big</pattern>
      <pattern name="third" type="int" mode="python" default="77">$twice // 3</pattern>
      <pattern name="joined" mode="text">$w-$x-$big</pattern>
      <pattern name="counted" mode="shell">echo $n_cnt</pattern>
    </patternset>
    <patternset name="own">
      <pattern name="only" type="int">only$x=$jube_pat_int</pattern>
    </patternset>
    <analyser name="each" reduce="false">
      <use>patterns</use>
      <analyse step="work"><file>stdout</file><file use="own">more.*</file><file>missing</file></analyse>
    </analyser>
    <analyser name="pooled">
      <use>patterns</use>
      <analyse step="work"><file>stdout</file></analyse>
    </analyser>
    <result>
      <use>each</use>
      <table name="each" sort="x,t_min">
        <column>x</column><column>t</column><column title="Last">t_last</column><column>t_min</column>
        <column format=".3e">t_sum</column><column>t_avg</column><column>t_std</column><column>t_cnt</column>
        <column format="04d">n</column><column>n_avg</column><column>n_sum</column><column>w_last</column>
        <column>w_cnt</column><column>w_max</column><column>pair_sum</column><column>big</column>
        <column>big_cnt</column><column>big_std</column><column>spare</column><column>spare_max</column>
        <column>spare_cnt</column><column>twice</column><column>third</column><column>joined</column>
        <column>counted</column><column>only</column><column format=".1f">x_work</column>
      </table>
    </result>
    <result>
      <use>pooled</use>
      <table name="pooled" sort="big,w" filter="$x != 9" transpose="true">
        <column>x</column><column>t_cnt</column><column format=".4f">t_avg</column><column>big</column>
      </table>
    </result>
  </benchmark>
</jube>
