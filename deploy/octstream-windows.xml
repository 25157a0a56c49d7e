<!-- A Windows service, through WinSW. Installation is in docs/service.md. -->
<service>
  <id>octstream</id>
  <name>octstream</name>
  <description>OCT denoising and storage</description>
  <executable>%BASE%\venv\Scripts\python.exe</executable>
  <arguments>-m octstream serve --config "%BASE%\octstream.toml"</arguments>
  <workingdirectory>%BASE%</workingdirectory>
  <env name="NUMBA_CACHE_DIR" value="%BASE%\cache"/>
  <startmode>Automatic</startmode>
  <onfailure action="restart" delay="2 sec"/>
  <stoptimeout>60 sec</stoptimeout>
  <stopparentprocessfirst>true</stopparentprocessfirst>
  <log mode="roll-by-size"/>
</service>
